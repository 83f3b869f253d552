"""Second-order methods, for blocks on which coordinate steps crawl."""
