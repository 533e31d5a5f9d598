"""Every rewrite, in folders by level. `order.py` lists them in the order they run."""
