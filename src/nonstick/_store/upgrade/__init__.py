"""The upgrade of a store from format 1. It is imported only when such a store is met."""
