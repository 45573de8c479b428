package proc

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"syscall"
)

// maxTableSize bounds what is read of a program, which may be any user's.
const maxTableSize = 32 << 20

// handlesItself asks the runtime's own table whether the program has a handler for
// sig. bash and Go keep theirs under a symbol, which a stripped Go program lacks.
func (p Process) handlesItself(sig syscall.Signal) (handles, known bool) {
	if p.executable() == "bash" {
		// trap_list has a pointer to each trap's command, or SIG_DFL or SIG_IGN.
		// A subshell keeps its parent's for show until it sets a trap: SUBSHELL_RESETTRAP.
		const ignored, onlyForShow = 1, 0x80
		var command uint64
		var subshell uint32
		known = p.readVariable("trap_list", 8*uint64(sig), &command) && p.readVariable("subshell_environment", 0, &subshell)
		return command > ignored && subshell&onlyForShow == 0, known
	}
	// signal.Notify sets bit sig of `wanted`. Another size would be another layout.
	var queue struct {
		Note                            uint64
		Pending, Wanted, Ignored, Taken [3]uint32
		State, Delivering               uint32
		InUse                           bool
		_                               [7]byte
	}
	known = p.readVariable("runtime.sig", 0, &queue)
	return queue.Wanted[sig/32]>>(sig%32)&1 == 1, known
}

// readVariable fills value from a global variable of a 64-bit program. With no
// offset, value has to be the whole of it.
func (p Process) readVariable(name string, offset uint64, value any) bool {
	program, err := os.Open(p.path("exe"))
	if err != nil {
		return false
	}
	defer program.Close()
	var header elf.Header64
	if !readAt(program, 0, &header) || elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return false
	}
	symbol, size := findSymbol(program, header, name), uint64(binary.Size(value))
	if symbol.Size < offset+size || offset == 0 && symbol.Size != size {
		return false
	}
	memory, err := os.Open(p.path("mem"))
	if err != nil {
		return false
	}
	defer memory.Close()
	entry := p.entryPoint()
	return entry != 0 && readAt(memory, entry-header.Entry+symbol.Value+offset, value)
}

// findSymbol returns the zero value if there is none. Unlike elf.File, it inflates
// nothing and keeps to maxTableSize.
func findSymbol(program io.ReaderAt, header elf.Header64, name string) elf.Sym64 {
	sections := make([]elf.Section64, header.Shnum)
	if !readAt(program, header.Shoff, sections) {
		return elf.Sym64{}
	}
	tables := map[elf.SectionType]elf.Section64{}
	for _, section := range sections {
		tables[elf.SectionType(section.Type)] = section
	}
	for _, kind := range []elf.SectionType{elf.SHT_DYNSYM, elf.SHT_SYMTAB} {
		table, found := tables[kind]
		if !found || int(table.Link) >= len(sections) || max(table.Size, sections[table.Link].Size) > maxTableSize {
			continue
		}
		symbols, names := make([]elf.Sym64, table.Size/elf.Sym64Size), make([]byte, sections[table.Link].Size)
		if !readAt(program, table.Off, symbols) || !readAt(program, sections[table.Link].Off, names) {
			continue
		}
		wanted := []byte(name + "\x00")
		for _, symbol := range symbols {
			if int(symbol.Name) < len(names) && bytes.HasPrefix(names[symbol.Name:], wanted) {
				return symbol
			}
		}
	}
	return elf.Sym64{}
}

// entryPoint is where the program's entry was loaded, or 0.
func (p Process) entryPoint() uint64 {
	const atEntry = 9
	for auxv := p.read("auxv"); len(auxv) >= 16; auxv = auxv[16:] {
		if binary.NativeEndian.Uint64(auxv) == atEntry {
			return binary.NativeEndian.Uint64(auxv[8:])
		}
	}
	return 0
}

func readAt(from io.ReaderAt, offset uint64, value any) bool {
	return int64(offset) >= 0 && binary.Read(io.NewSectionReader(from, int64(offset), int64(binary.Size(value))), binary.NativeEndian, value) == nil
}
