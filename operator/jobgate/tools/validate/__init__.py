"""Finds the mistakes in jobgate's objects before they are stored. `jobgate validate` and the webhook both use it.

`crd` has the checks of the API server, `spec` those of the operator for one object, and `links` those between objects.
"""
