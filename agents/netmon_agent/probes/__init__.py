"""The torch workers, and what launches and kills them."""
