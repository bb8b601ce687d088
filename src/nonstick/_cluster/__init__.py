"""How replicas work together through the store."""
