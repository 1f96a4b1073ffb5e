package safetensors

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
)

// replaceFile gives path the contents that write produces, all at once. After an error path is as it was. A mode of 0 means
// that of any new file.
func replaceFile(ctx context.Context, path string, mode fs.FileMode, write func(context.Context, io.Writer) error) error {
	// os.CreateTemp would make a file that only its owner can read, whatever the umask.
	temporary, err := os.OpenFile(beside(path, ".safetensors-"+rand.Text()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, cmp.Or(mode, 0o666))
	if err != nil {
		return err
	}
	if mode != 0 {
		_ = temporary.Chmod(mode) // it undoes the umask, and some file systems have no modes
	}
	if err = write(ctx, temporary); err == nil {
		err = temporary.Sync()
	}
	if err = errors.Join(err, temporary.Close()); err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary.Name()))
	}
	syncFolder(path)
	return nil
}

// syncFolder makes a rename or a removal of path survive a power cut, where the system allows it: Windows and some
// network volumes cannot sync a folder.
func syncFolder(path string) {
	if folder, err := os.Open(beside(path, ".")); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
}
