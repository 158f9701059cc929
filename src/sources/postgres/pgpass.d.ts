// The package's entry point reads no file but PGPASSFILE, and none at all when PGPASSWORD is set and empty.
declare module 'pgpass/lib/helper.js' {
  type Login = Record<'host' | 'port' | 'database' | 'user', string>
  const helper: {
    parseLine(line: string): (Login & { password: string }) | null
    match(login: Login, entry: Login): boolean
  }
  export default helper
}
