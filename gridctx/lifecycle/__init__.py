"""What ends or rewrites a context: expiry, deletion, redaction and trimming, and the janitor that runs them."""
