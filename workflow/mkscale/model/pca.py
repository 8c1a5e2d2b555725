"""The former place of `TwoPointPCA`."""

from mkscale.model.transformers import TwoPointPCA as TwoPointPCA
