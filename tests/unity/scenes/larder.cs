// A mouse looks for the cheese in a square larder, where three jars block its way and its view, and a cat prowls.
// All are seen through rays. Only the cheese pays. The cat ends the episode, and a whole episode's time costs 1.
// No default of the trainer is tuned on this game. Flags: --areas N (8), --random.
using System.Linq;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

public class MouseAgent : Agent
{
    const int Cheese = 0, Cat = 1, Jar = 2, Wall = 3;  // what a ray can meet
    static readonly bool AtRandom = Player.Flag("--random");
    static readonly float[] RayAngles = { -90, -60, -36, -16, 0, 16, 36, 60, 90 };
    public const int Observations = 9 * 5;
    const float HalfRoom = 8, Radius = 1, RayRange = 23, Speed = 4, TurnSpeed = 200, CatSpeed = 1.5f;

    readonly Vector3[] places = new Vector3[5];  // the cheese, the cat, and then the jars
    Vector3 catsGoal;

    static Vector3 Heading(float degrees) => new Vector3(Mathf.Sin(degrees * Mathf.Deg2Rad), 0, Mathf.Cos(degrees * Mathf.Deg2Rad));

    static Vector3 Somewhere() => new Vector3(Random.Range(-1f, 1f), 0, Random.Range(-1f, 1f)) * (HalfRoom - Radius);

    public override void OnEpisodeBegin()
    {
        transform.position = Somewhere();
        transform.eulerAngles = new Vector3(0, Random.Range(0f, 360f), 0);
        for (var thing = 0; thing < places.Length; thing++)
        {
            do places[thing] = Somewhere();
            while (Vector3.Distance(places[thing], transform.position) < (thing < Jar ? 6 : 2)
                || places.Take(thing).Any(other => Vector3.Distance(other, places[thing]) < 3));
        }
        catsGoal = Somewhere();
    }

    static float ToWall(float from, float direction) => (HalfRoom - from * Mathf.Sign(direction)) / Mathf.Max(Mathf.Abs(direction), 1e-6f);

    // Each ray gives the first thing that it meets as a one-hot, and then the distance.
    public override void CollectObservations(VectorSensor sensor)
    {
        foreach (var angle in RayAngles)
        {
            Vector3 from = transform.position, direction = Heading(transform.eulerAngles.y + angle);
            var distance = Mathf.Min(ToWall(from.x, direction.x), ToWall(from.z, direction.z));
            var met = Wall;
            for (var thing = 0; thing < places.Length; thing++)
            {
                var ahead = Vector3.Dot(places[thing] - from, direction);
                if (ahead <= 0 || ahead >= distance || Vector3.Distance(from + direction * ahead, places[thing]) > Radius) continue;
                distance = ahead;
                met = thing < Jar ? thing : Jar;
            }
            sensor.AddOneHotObservation(met, Wall + 1);
            sensor.AddObservation(distance / RayRange);
        }
    }

    bool Touches(int thing) => Vector3.Distance(transform.position, places[thing]) < Radius;

    // The one branch does nothing (0), goes forwards (1) or backwards (2), or turns right (3) or left (4).
    public override void OnActionReceived(ActionBuffers actions)
    {
        const float edge = HalfRoom - 0.2f;
        var choice = actions.DiscreteActions[0];
        var dt = Time.fixedDeltaTime;
        transform.Rotate(0, (choice == 3 ? 1 : choice == 4 ? -1 : 0) * TurnSpeed * dt, 0);
        var next = transform.position + transform.forward * ((choice == 1 ? 1 : choice == 2 ? -1 : 0) * Speed * dt);
        foreach (var jar in places.Skip(Jar))
            if (Vector3.Distance(next, jar) < Radius) next = jar + (next - jar).normalized * Radius;
        transform.position = new Vector3(Mathf.Clamp(next.x, -edge, edge), 0, Mathf.Clamp(next.z, -edge, edge));

        if (Vector3.Distance(places[Cat], catsGoal) < Radius) catsGoal = Somewhere();
        places[Cat] += (catsGoal - places[Cat]).normalized * (CatSpeed * dt);

        AddReward(-1f / MaxStep);
        if (Touches(Cheese)) End("cheese", 2);
        else if (Touches(Cat)) End("cat", -1);
        else if (StepCount == MaxStep) Score.Record(this, "limit");
    }

    void End(string ending, float reward)
    {
        AddReward(reward);
        Score.Record(this, ending);
        EndEpisode();
    }

    // Turn towards the cheese, and walk there. The script knows where it is, and ignores the cat.
    public override void Heuristic(in ActionBuffers actionsOut)
    {
        var discrete = actionsOut.DiscreteActions;
        var way = places[Cheese] - transform.position;
        var turn = Mathf.Atan2(Vector3.Dot(way, transform.right), Vector3.Dot(way, transform.forward)) * Mathf.Rad2Deg;
        discrete[0] = AtRandom ? Random.Range(0, 5) : turn > 15 ? 3 : turn < -15 ? 4 : 1;
    }
}

static class Scene
{
    public static void Build()
    {
        for (var area = 0; area < Player.Option("--areas", 8); area++)
            Player.AddAgent<MouseAgent>("Mouse", MouseAgent.Observations, ActionSpec.MakeDiscrete(5), period: 5).MaxStep = 1500;
    }
}
