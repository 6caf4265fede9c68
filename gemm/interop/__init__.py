"""Other interfaces to the same products: FlashInfer's, raw pointers, and torch's operators."""
