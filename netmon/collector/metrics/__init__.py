"""/metrics. It is built at each scrape, so that the series of what is gone go with it."""
