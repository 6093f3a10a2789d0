"""`optimize`: propose, validate, save, judge and profile, until the trials are spent."""
