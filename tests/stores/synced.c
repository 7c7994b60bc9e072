/* Preloaded, this keeps in the folder $SYNCED what a power cut would leave of the folder $WATCHED: each
 * file's bytes as of its last sync, under its inode number, and each folder's names likewise. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static char *kept(char *path, ino_t inode, const char *ending) {
    sprintf(path, "%s/%lu%s", getenv("SYNCED"), (unsigned long)inode, ending);
    return path;
}

static int keep(int descriptor) {
    char source[64], partial[4096], path[4096];
    struct stat status;
    if (fstat(descriptor, &status)) return -1;
    sprintf(source, "/proc/self/fd/%d", descriptor);
    if (!realpath(source, path) || strstr(path, getenv("WATCHED")) != path) return 0;
    FILE *out = fopen(kept(partial, gettid(), ".partial"), "w");
    if (S_ISDIR(status.st_mode)) {
        DIR *folder = opendir(source);
        for (struct dirent *entry; (entry = readdir(folder));) {
            if (entry->d_name[0] == '.') continue;
            fprintf(out, "%lu %s\n", (unsigned long)entry->d_ino, entry->d_name);
            /* A second name keeps the inode number from being used again. */
            linkat(dirfd(folder), entry->d_name, AT_FDCWD, kept(path, entry->d_ino, ".link"), 0);
        }
        closedir(folder);
    } else {
        int in = open(source, O_RDONLY);
        linkat(AT_FDCWD, source, AT_FDCWD, kept(path, status.st_ino, ".link"), AT_SYMLINK_FOLLOW);
        while (sendfile(fileno(out), in, NULL, 1 << 30) > 0) continue;
        close(in);
    }
    fclose(out);
    return rename(partial, kept(path, status.st_ino, S_ISDIR(status.st_mode) ? ".folder" : ""));
}

int fsync(int descriptor) { return keep(descriptor); }
int fdatasync(int descriptor) { return keep(descriptor); }

/* LMDB writes its meta page through a descriptor on which each write is synced, alone. */
ssize_t pwrite(int descriptor, const void *data, size_t size, off_t offset) {
    ssize_t (*real)(int, const void *, size_t, off_t) = dlsym(RTLD_NEXT, "pwrite");
    ssize_t written = real(descriptor, data, size, offset);
    struct stat status;
    if (written > 0 && fcntl(descriptor, F_GETFL) & O_DSYNC && !fstat(descriptor, &status)) {
        char path[4096];
        int copy = open(kept(path, status.st_ino, ""), O_WRONLY | O_CREAT, 0600);
        real(copy, data, written, offset);
        close(copy);
    }
    return written;
}
ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) __attribute__((alias("pwrite")));
