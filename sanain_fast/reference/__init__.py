"""Each op in plain PyTorch: its definition, and the fallback where no kernel can run.

A function here takes the op's arguments, already checked, in the op's order.
"""
