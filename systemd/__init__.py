"""Service units. This folder installs as the package `sedstream_systemd`."""
