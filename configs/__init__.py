"""Named configs. This folder installs as the package `sedstream_configs`."""
