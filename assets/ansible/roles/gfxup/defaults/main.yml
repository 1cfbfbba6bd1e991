# On the control machine.
gfxup_binary: "{{ lookup('ansible.builtin.pipe', 'command -v gfxup') }}"
gfxup_lock: gfxup.lock

# On each host.
gfxup_home: ~/.local/share/gfxup
gfxup_mirror: ""
gfxup_arguments: []
gfxup_environment: {}
