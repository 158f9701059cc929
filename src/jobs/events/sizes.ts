// How the size of a file is foreseen while its events still come in.

/** The guess at a file's size over that of its rows as text, until a file has shown the real figure. */
export const FIRST_SHRINK = 0.25
/** The size threshold is checked after at most this share of it has come in. */
export const CHECK_SHARE = 0.5
