package spawn

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// User is whom a command runs as.
type User struct {
	name, home string
	ids        syscall.Credential
}

// LookupUser reads a name or number from /etc/passwd, or "UID:GID" for an
// account that is not there.
func LookupUser(name string) (*User, error) {
	if uid, gid, paired := strings.Cut(name, ":"); paired {
		return newUser(&user.User{Uid: uid, Gid: gid, Username: uid, HomeDir: "/"}, nil)
	}
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return nil, fmt.Errorf("there is no user %q in /etc/passwd", name)
	}
	groups, _ := account.GroupIds()
	return newUser(account, groups)
}

func newUser(account *user.User, groups []string) (*User, error) {
	var ids []uint32
	for _, text := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("user: %q is not a numeric id", text)
		}
		ids = append(ids, uint32(id))
	}
	return &User{account.Username, account.HomeDir, syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}}, nil
}

// Credential is nil if the process keeps the agent's own.
func (u *User) Credential() *syscall.Credential {
	// Setting groups needs privilege, even to what they are already.
	if u == nil || os.Geteuid() != 0 && int(u.ids.Uid) == os.Geteuid() {
		return nil
	}
	return &u.ids
}

func (u *User) variables() []string {
	return []string{"HOME=" + u.home, "USER=" + u.name, "LOGNAME=" + u.name}
}
