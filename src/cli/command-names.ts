// The commands that take a PATH, and those that follow the word `postgres`.
export const OF_OUTPUTS = ['cat', 'compact', 'erase', 'inspect', 'verify']
export const OF_POSTGRES = ['snapshot', 'sync', 'mirror', 'purge', 'restore']
