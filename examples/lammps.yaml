# LAMMPS: halt the run, write a restart file and exit.
# A signal would end LAMMPS unsaved, so the input looks for a file, and writes a restart file after its run:
#   variable seen atom is_file(/run/lammps.STOP)
#   compute seen all reduce max v_seen
#   variable asked equal c_seen
#   fix spot all halt 100 v_asked != 0 error soft
# /usr/share/spot-agent/lammps/in.melt is a whole input, which also saves as it goes and reads the
# restart file if there is one. Start it and resume it alike:
#   spot-agent restore && mkdir -p /srv/lammps && cd /srv/lammps && lmp -in /usr/share/spot-agent/lammps/in.melt -log none

handlers:
  - name: lammps
    type: checkpoint
    command: [touch, /run/lammps.STOP]  # a reboot empties /run, so it never stops the next run
    process: {match: '^(\S*/)?lmp(_\w+)?( |$)'}
    until:
      file: &lammps-save /srv/lammps/restart.*  # EDIT: its restart files, and their folder below
      exit: true
    path: /srv/lammps
    watch: *lammps-save  # finds each restart file, for a VM that fails with no notice
    upload: gs://my-bucket/lammps  # EDIT: your bucket, and a prefix for this job alone
    restore: true
    resume: [rm, -f, /run/lammps.STOP]  # after a rehearsal, start the job again yourself
