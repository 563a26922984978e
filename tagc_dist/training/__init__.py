"""The one training loop. It knows its rank and the number of workers, but not who started them."""
