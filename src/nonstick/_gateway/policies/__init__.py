"""What the gateway does to a request on its way to an upstream. `chain.py` lists the policies in their order."""
