"""The migration checker. It tests a deployment from outside, and assumes only what the protocol requires.

`runner` drives a run: `deployment` starts or finds the replicas, the `checks` reach them through `clients` and the
user's `workflow`, and `reports` renders the results.
"""
