// This folder declares as much of a C library as libc++ and common host code need in order to parse. Nothing links.
#pragma once
#define __GLIBC__ 2
#define __GLIBC_MINOR__ 36
#define __GLIBC_PREREQ(major, minor) ((major) * 1000 + (minor) <= 2036)
