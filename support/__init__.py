"""What every layer shares: errors, element types, strided layouts and target descriptions."""
