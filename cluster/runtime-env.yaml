# Ships this checkout's classpull to every node. Its dependencies must be on the nodes already.
py_modules: [distributed/classpull]
excludes: [/.git, /docs, /tests]
