package jobdir

// OriginName is the file that holds an Origin.
const OriginName = "origin.json"

const originVersion = 1

// Origin is what `job run` took from the shell. The same line in a startup script has
// no such shell, and takes it from here. It holds no secret, since it is uploaded.
type Origin struct {
	Version int `json:"version"`
	// Command is a digest of the command line.
	Command string `json:"command"`
	Dir     string `json:"dir"`
	Path    string `json:"path"`
	// User is a name, and IDs its UID:GID.
	User  string `json:"user"`
	IDs   string `json:"ids"`
	Umask uint32 `json:"umask"`
	// Env has the variables that are plainly no secret, and Withheld the names of the others.
	Env      map[string]string `json:"env"`
	Withheld []string          `json:"withheld,omitempty"`
	// Needed has those of Withheld that the job refers to.
	Needed []string `json:"needed,omitempty"`
}

// Origin returns fs.ErrNotExist if there is none.
func (d *Dir) Origin() (origin Origin, err error) {
	err = d.ReadJSON(OriginName, originVersion, &origin)
	return origin, err
}

// SetOrigin is durable.
func (d *Dir) SetOrigin(origin Origin) error {
	origin.Version = originVersion
	return d.WriteJSON(OriginName, origin, 0o600)
}
