"""Methods × seeds: training what is missing, and saying which differences are more than noise."""
