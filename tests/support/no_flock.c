// For LD_PRELOAD: flock fails with the errno NO_FLOCK_ERRNO for files under NO_FLOCK_FOLDER.
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int file, int operation) {
    const char *folder = getenv("NO_FLOCK_FOLDER");
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && !strncmp(path, folder, strlen(folder))) {
        errno = atoi(getenv("NO_FLOCK_ERRNO"));
        return -1;
    }
    return syscall(SYS_flock, file, operation);
}
