- name: Guests that run with the given number of cores
  hosts: all
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    ansible_pipelining: true
    uri: "{{ lookup('env', 'LIBVIRT_DEFAULT_URI') }}"
    pool: "{{ lookup('env', 'POOL_DIR') }}"
    stem: "{{ pool }}/{{ inventory_hostname }}"
    uuid: "{{ stem | to_uuid }}"
    mac: "{{ '52:54:00' | community.general.random_mac(seed=stem) }}"
  tasks:
    - name: Fetch the image
      run_once: true
      ansible.builtin.get_url:
        url: "file://{{ lookup('env', 'IMAGE') }}"
        checksum: "sha256:{{ lookup('env', 'SHA256') }}"
        dest: "{{ pool }}/base.qcow2"
        mode: "644"

    - name: Make the seed and the overlay
      ansible.builtin.shell:
        creates: "{{ stem }}.qcow2"
        cmd: |
          mkdir {{ stem }}
          printf 'instance-id: %s\nlocal-hostname: %s\n' {{ inventory_hostname }} {{ inventory_hostname }} >{{ stem }}/meta-data
          printf '#cloud-config\nssh_authorized_keys: [%s]\n' "$(cat "$KEY.pub")" >{{ stem }}/user-data
          genisoimage -quiet -J -V cidata -o {{ stem }}.iso {{ stem }}
          qemu-img create -q -f qcow2 -F qcow2 -b {{ pool }}/base.qcow2 {{ stem }}.qcow2 10G

    - name: Define the domain
      community.libvirt.virt: { uri: "{{ uri }}", command: define, xml: "{{ lookup('template', 'domain.xml') }}" }

    - name: Look at the running domain
      community.libvirt.virt: { uri: "{{ uri }}", command: get_xml, name: "{{ inventory_hostname }}" }
      register: live

    - name: Shut it down if it has other cores
      when: "'>' ~ cores ~ '</vcpu>' not in live.get_xml"
      community.libvirt.virt: { uri: "{{ uri }}", state: shutdown, name: "{{ inventory_hostname }}" }
      register: shutdown
      until: shutdown is not changed
      retries: 60
      delay: 1

    - name: Start it
      community.libvirt.virt: { uri: "{{ uri }}", state: running, name: "{{ inventory_hostname }}" }
      register: start

    - name: Wait for SSH
      when: start is changed
      ansible.builtin.command: "{{ playbook_dir }}/await-login {{ inventory_hostname }}"
