"""The former place of `ResponseFeatures`."""

from mkscale.model.transformers import ResponseFeatures as ResponseFeatures
