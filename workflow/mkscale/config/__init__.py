"""The typed settings of a study and of a site."""
