<domain type="qemu">
  <name>{{ inventory_hostname }}</name>
  <uuid>{{ uuid }}</uuid>
  <memory unit="MiB">128</memory>
  <vcpu>{{ cores }}</vcpu>
  <os><type arch="x86_64" machine="pc">hvm</type></os>
  <features><acpi/><apic/></features>
  <devices>
    <disk type="file">
      <driver type="qcow2"/><source file="{{ stem }}.qcow2"/><target dev="vda" bus="virtio"/>
    </disk>
    <controller type="scsi" model="virtio-scsi"/>
    <disk type="file" device="cdrom"><source file="{{ stem }}.iso"/><target dev="sda" bus="scsi"/></disk>
    <interface type="network"><mac address="{{ mac }}"/><source network="lab"/><model type="virtio"/></interface>
    <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
    <serial type="pty"/>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
  </devices>
</domain>
