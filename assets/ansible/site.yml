# ansible-playbook -i INVENTORY site.yml -e gfxup_lock=$PWD/gfxup.lock
- name: Bring every host to the locked llama.cpp, one at a time, and stop at the first that fails
  hosts: all
  serial: "{{ gfxup_batch | default(1) }}"
  any_errors_fatal: true
  gather_facts: false
  roles: [gfxup]
