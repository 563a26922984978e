"""The saved model: write, load, recommend, evaluate."""
