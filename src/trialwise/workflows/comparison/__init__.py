"""Model comparison on held-out participants."""
