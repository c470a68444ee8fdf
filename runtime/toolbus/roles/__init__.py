"""The three roles, each in a folder of its own, and beside them what the roles share.

The aggregator connects the fold to the bus. Model workers and executors ask it before they act.
"""
