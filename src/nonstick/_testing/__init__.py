"""The parts of `nonstick.testing`.

a store and a time for one test    isolation, store, clock, plugin
calling an ASGI app                in_process, asgi
`check_effects`                    explorer, trial, history, dialogue, deployment, replica, faults, story, verdict
"""
