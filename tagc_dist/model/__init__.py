"""TAGC-TREA: tensors in, tensors out. Equation numbers are the paper's.

Shapes in comments: B users of a batch, C candidate items, I items, d graph width, D latent width, K tasks.
"""
