pytest_plugins = ["pytester", "tests.servers", "tests.redis_servers", "tests.postgres_servers"]
