// We use pgpass's inner file, since its entry point reads only PGPASSFILE, and no file at all if PGPASSWORD is empty.
declare module 'pgpass/lib/helper.js' {
  type Login = Record<'host' | 'port' | 'database' | 'user', string>
  const helper: {
    parseLine(line: string): (Login & { password: string }) | null
    match(login: Login, entry: Login): boolean
  }
  export default helper
}
