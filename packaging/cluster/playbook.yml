# Scan every host of an inventory, and group the results:
#
#     ansible-playbook -i inventory playbook.yml -e '{"envaudit_arguments": ["--no-gpu"]}'
#
# Variables: envaudit_command (on the hosts), envaudit_local_command (on this machine), envaudit_arguments
# (a list, for `envaudit scan`), envaudit_timeout (seconds for each host, 600 by default) and envaudit_reports
# (an absolute path on this machine, ./envaudit-reports by default). Install envaudit on all machines first.
# The reports are private, and an earlier run's are kept under dated names.
# The run fails if `envaudit report` does: for a fault, or for a host without a report.

- name: Audit the GPU and numeric libraries
  hosts: all
  gather_facts: false
  vars:
    folder: "{{ envaudit_reports | default(lookup('ansible.builtin.env', 'PWD') ~ '/envaudit-reports') }}"
    scan_command:
      - timeout
      - "--kill-after=10"
      - "{{ envaudit_timeout | default(600) | string }}"
      - "{{ envaudit_command | default('envaudit') }}"
      - scan
      - "--format=json"
      - "--budget={{ envaudit_timeout | default(600) | float * 0.9 }}"
  tasks:
    - name: Make the folder for the reports
      ansible.builtin.file:
        path: "{{ folder }}"
        state: directory
        mode: "0755"
      delegate_to: localhost
      become: false
      run_once: true

    - name: Scan
      ansible.builtin.command:
        argv: "{{ scan_command + envaudit_arguments | default([]) }}"
      register: scan
      changed_when: false
      # A host that fails has to stay in the play, so that it is listed.
      failed_when: false
      ignore_unreachable: true

    - name: Keep the report, or the reason why there is none
      ansible.builtin.copy:
        dest: "{{ folder }}/{{ inventory_hostname }}.json"
        mode: "0600"
        # An earlier run's report may be the baseline of a diff.
        backup: true
        # The final line break keeps Ansible from reading the text as JSON and writing it anew.
        content: "{{ scan.stdout | default('') or 'scan failed: ' ~ reason }}\n"
      vars:
        reason: >-
          {{ 'unreachable: ' if scan.unreachable | default(false) else 'status ' ~ scan.rc | default('?') ~ ': ' }}
          {{- scan.stderr_lines | default([]) | last | default(scan.msg | default('')) }}
      delegate_to: localhost
      become: false

    # The files are named one by one, so that those of hosts from an earlier run are left out.
    - name: Group the hosts
      ansible.builtin.command:
        argv: "{{ [envaudit_local_command | default('envaudit'), 'report', '--'] + files }}"
        chdir: "{{ folder }}"
      vars:
        files: "{{ ansible_play_hosts_all | map('regex_replace', '$', '.json') | list }}"
      register: grouped
      changed_when: false
      failed_when: false
      delegate_to: localhost
      become: false
      run_once: true

    - name: Show the groups
      ansible.builtin.debug:
        msg: "{{ grouped.stdout_lines + grouped.stderr_lines }}"
      failed_when: grouped.rc != 0
      run_once: true
