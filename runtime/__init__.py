"""Loading and running compiled steps. Imports neither xDSL nor the dialects."""
