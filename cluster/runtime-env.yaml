# Ships this checkout's classpull to every node. Its dependencies must be on the nodes already.
py_modules: [distributed/classpull]
env_vars: {RAY_TRAIN_HEALTH_CHECK_INTERVAL_S: "0.2"}  # Train notices sooner that a fit is done
excludes: [/.git, /docs, /tests]
