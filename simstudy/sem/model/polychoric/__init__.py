"""The sample moments of latent responses, and their sampling covariance, by Muthén's (1984) two stages.

`margins` fits each variable on the predictors, `pairs` finds each correlation given those fits, and `moments` puts them
together. It is all NumPy, so no sample's size or categories cause a compilation.
"""
