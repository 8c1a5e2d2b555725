"""A study's figures and the templates of its page, which jobs/page.py fills."""
