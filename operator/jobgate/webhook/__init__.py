"""The admission webhooks. One gates the pods of existing work, and one refuses mistakes. Every replica serves both.

They use aiohttp directly. kopf's admission server has one certificate for its whole life, and its managed configuration
needs the right to rewrite the selectors and the address, which the operator must not have.
"""
