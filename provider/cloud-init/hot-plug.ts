/**
 * Vendor-data that has Linux bring CPUs and memory online as they are plugged in. A boothook runs at every boot, so it
 * needs to leave nothing on the guest's disk.
 */
export const ONLINE_WHEN_PLUGGED = `#cloud-boothook
#!/bin/sh
mkdir -p /run/udev/rules.d
cat >/run/udev/rules.d/99-steadyvm-hot-plug.rules <<'END'
SUBSYSTEM=="cpu", ACTION=="add", TEST=="online", ATTR{online}=="0", ATTR{online}="1"
SUBSYSTEM=="memory", ACTION=="add", TEST=="state", ATTR{state}=="offline", ATTR{state}="online"
END
udevadm control --reload || true
`;
