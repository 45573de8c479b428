package confine

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Document is a file that names other paths. Whoever could have written it has
// steered them all.
type Document struct {
	Content []byte
	// authors leaves out root and the agent's own user.
	authors []uint32
}

// ReadDocument reads a regular file of at most limit bytes under the rule.
func ReadDocument(path string, limit int64) (*Document, error) {
	found, err := Resolve(path, Read)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	content, err := found.readAll(limit)
	if err != nil {
		return nil, err
	}
	found.addAuthors(found.own)
	if folder := found.folder(); folder.mode&unix.S_ISVTX != 0 {
		found.addUser(folder.owner) // nobody else can replace a file there
	} else {
		found.addAuthors(folder)
	}
	return &Document{Content: content, authors: found.Users()}, nil
}

// Author names a user other than root and the agent's own who could have written
// the document, or is "" if there is none.
func (d *Document) Author() string {
	switch {
	case len(d.authors) == 0:
		return ""
	case d.authors[0] == nobody:
		return "other users"
	}
	return "user " + accountOf(d.authors[0]).name
}

// ReadNamed reads a file that the document names, if its authors could have.
func (d *Document) ReadNamed(path string, limit int64) ([]byte, error) {
	found, err := Resolve(path, Look)
	if err != nil {
		return nil, err
	}
	defer found.Close()
	for _, author := range d.authors {
		found.addUser(author)
	}
	return found.readAll(limit)
}

func (p *Path) addAuthors(of permissions) {
	p.addUser(of.owner)
	if int(of.group) == os.Getegid() && of.acl == nil {
		of.mode &^= 0o020 // the agent's own group
	}
	p.addUser(of.writer())
}

// Head reads the first n bytes of a regular file. A FIFO or a device could block for good.
func (p *Path) Head(n int64) ([]byte, error) {
	if !p.IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", p.name)
	}
	file, err := p.Open(os.O_RDONLY | unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, n))
}

func (p *Path) readAll(limit int64) ([]byte, error) {
	content, err := p.Head(limit + 1)
	if int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is larger than %d bytes", p.name, limit)
	}
	return content, err
}
