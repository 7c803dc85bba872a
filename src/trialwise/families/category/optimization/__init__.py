"""Maximum likelihood estimation of the category models, for each block.

The general optimizer does not suit them: rules have discrete orientations, mixtures have many local maxima,
and the likelihood of competition is discontinuous. Each model also starts from the fits of the models nested
in it, so its likelihood is never lower than theirs.
"""
