- name: Make the store's folder
  ansible.builtin.file:
    path: "{{ gfxup_home }}/bin"
    state: directory
    mode: "0755"
  register: gfxup_bin

- name: Copy gfxup and the lock file
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "{{ item.mode }}"
  loop:
    - { src: "{{ gfxup_binary }}", dest: "{{ gfxup_home }}/bin/gfxup", mode: "0755" }
    - { src: "{{ gfxup_lock }}", dest: "{{ gfxup_home }}/gfxup.lock", mode: "0644" }

- name: Install and prove the locked build
  ansible.builtin.command:
    argv: "{{ ['bin/gfxup', '--json', '--non-interactive', 'install', '--locked', 'gfxup.lock'] + gfxup_arguments }}"
    chdir: "{{ gfxup_home }}"
  environment: "{{ {'GFXUP_HOME': gfxup_bin.path | dirname, 'GFXUP_MIRROR': gfxup_mirror} | combine(gfxup_environment) }}"
  register: gfxup_result
  changed_when: gfxup_result.rc == 0 and (gfxup_result.stdout | from_json).changed
