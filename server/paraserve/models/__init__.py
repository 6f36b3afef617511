"""Model families: how to read their weights, rebuild their graphs and run them."""
