"""The learned base measure: how large each risk's jumps are at each time.

`profiles` is the part of the model. The rest place it before the fit: quick fits to the binned data
of `pilot` choose the `knots`, the `windows`, the `effect_sizes` and the strata's `heterogeneity`,
and `steps` turns those `bends` into the profile's arrays.
"""
